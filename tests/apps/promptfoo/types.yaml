# A list of outputs makes a test for each.
prompts: ["{{o}}"]
providers: [echo]
tests:
  - {vars: {o: ["3261", "62", "twenty-six"]}, assert: [{type: contains, value: 26}]}
  - {vars: {o: ["cost 1.5", "cost 1"]}, assert: [{type: contains, value: 1.50}]}
  - {vars: {o: [Paris, paris, ""]}, assert: [{type: not-contains, value: Paris}]}
  - {vars: {o: [STRASSE, Straße, ÉTÉ straße]}, assert: [{type: icontains, value: STRAßE}]}
  - {vars: {o: [b, "a, b", c d, x]}, assert: [{type: contains-any, value: '"a, b",, c d '}]}
  - {vars: {o: ["1 true", "1 True"]}, assert: [{type: contains-all, value: [1, true]}]}
  - {vars: {o: [A, z], w: a}, assert: [{type: icontains-any, value: ["{{w}}", b]}]}
  - {vars: {o: [A B, A]}, assert: [{type: not-icontains-all, value: "a,b"}]}
  - {vars: {o: [Yes., " Yes", yes]}, assert: [{type: starts-with, value: Yes}]}
  - {vars: {o: [no, "no ", "no\n", "no\n\n", "false", "<think>x</think>no"]}, assert: [{type: equals, value: no}]}
  - {vars: {o: ["10", "010", "10.0"]}, assert: [{type: equals, value: 010}]}
  - {vars: {o: ['{"b": [1.0], "a": true}', '{"a": 1, "b": [1]}', "{a: true}"]}, assert: [{type: equals, value: {a: true, b: [1]}}]}
  - {vars: {o: ["[1]", "[2]", oops]}, assert: [{type: not-equals, value: [1]}]}
  - {vars: {o: [fine, other]}, assert: [{type: equals, value: "file://files/word.txt"}]}
  - {vars: {o: ["12", "١٢", "12\n\n", "x\n12"]}, assert: [{type: regex, value: '^(?<n>\d+)$'}]}
  - {vars: {o: ["a\u00a0b", "a\u001cb", "a\rb"]}, assert: [{type: regex, value: 'a[\s]b'}]}
  - {vars: {o: [é, 😀, "\r"]}, assert: [{type: regex, value: "^.$"}]}
  - {vars: {o: [café x, cafe x]}, assert: [{type: not-regex, value: 'caf\w\b'}]}
  - {vars: {o: [aab-aa, aab-a, "A"]}, assert: [{type: regex, value: '(?<=^(a+)b)-\1$|\A'}]}
  - {vars: {o: ["a{,2}", aa]}, assert: [{type: regex, value: "^a{,2}$"}]}
  - {vars: {o: ["1", " null ", NaN, "{a: 1}", "", "[1,]", "```json\n{}\n```"]}, assert: [{type: is-json}]}
  - vars: {o: ['{"n": 1.0, "s": null}', '{"n": true}', '{"n": 1, "s": "x1\n"}', '{"n": 1, "s": "x1"}', "{}", "?"]}
    assert: [{type: is-json, value: "file://files/schema.json"}]
  - vars: {o: ['["a@b.co", "2024-02-29"]', '["a@b", "2024-02-29"]', '["a@b.co", "2023-02-29"]']}
    assert: [{type: not-is-json, value: {type: array, items: [{type: string, format: email}, {type: string, format: date}]}}]
  - vars: {o: ["see {a: b} here", "[1, 2]", 'x {"a": {"b": 1}', "x {a: [}", "x {\"a\": 1 // why\n}", "} {", "x {\n\t\"a\": 1,\n}"]}
    assert: [{type: contains-json}]
  - vars: {o: ['x {"m": 1} {"n": 2}', 'x {"m": {"n": 2}}', "x {n: no}", "x {n: 3}", none]}
    assert: [{type: contains-json, value: "{type: object, required: [n], properties: {n: {type: number}}}"}]
  - {vars: {o: ['x {"n": 2}', 'x {"m": 2}', none]}, assert: [{type: not-contains-json, value: {required: [n]}}]}
  - {vars: {o: [kitten, sitting, kitte😀, ""]}, assert: [{type: levenshtein, value: kitten, threshold: 1}]}
  - {vars: {o: [abcde, abcdef]}, assert: [{type: levenshtein, value: ""}]}
  - {vars: {o: quick}, assert: [{type: latency, threshold: 60000}, {type: cost, threshold: 0}]}
  - {vars: {o: slow}, assert: [{type: not-latency, threshold: 60000}]}
  - {vars: {o: dear}, assert: [{type: not-cost, threshold: 1}]}
  - {vars: {o: unfinished}, assert: [{type: finish-reason, value: stop}]}
  - {vars: {o: [one, " one\ttwo ", a b c d, ""]}, assert: [{type: word-count, value: {min: 2, max: 3}}]}
  - {vars: {o: [a b, a]}, assert: [{type: word-count, value: "2"}]}
  - vars: {o: ["The cat can't sit, it's \"tired\".", "the cat cannot sit (it is tired)...", "U.S. cats: 1,000!", ""]}
    assert: [{type: rouge-n, value: "The cat can't sit; it's \"tired\" in the U.S."}]
  - {vars: {o: [a b c d, a x]}, assert: [{type: not-rouge-n, value: a b c, threshold: 0.5}]}
  - vars: {o: [the cat sat on the mat, The cat, the cat sat on a rug today, dog, " "]}
    assert: [{type: bleu, value: [the cat sat on the mat, the cat]}]
  - {vars: {o: [a b c d, d c]}, assert: [{type: not-bleu, value: a b c d e, threshold: 0.3}]}
  - vars: {o: ['[{"function": {"name": "a"}}, {"name": "b"}]', "so\n{\"type\": \"tool_use\", \"name\": \"a\"}", '{"name": "a"}']}
    assert: [{type: tool-call-f1, value: "a, b"}]
  - {vars: {o: ['{"tool_calls": [{"name": "a"}]}', "[]"]}, assert: [{type: not-tool-call-f1, value: [a, b], threshold: 0.6}]}
  # Code
  - {vars: {o: [abc, a, ""]}, assert: [{type: javascript, value: "output.length / 4", threshold: 0.5}]}
  - {vars: {o: [x, ""]}, assert: [{type: javascript, value: "output.length;"}]}
  - {vars: {o: ['{"a": 1}', '{"a": 2}', oops]}, assert: [{type: not-javascript, value: "const j = JSON.parse(output); j.a === 1 || ';' == 2;"}]}
  - {vars: {o: [w, v], w: w}, assert: [{type: javascript, value: "console.log(1);\nreturn context.vars.w === output && context.prompt === output && context.config.k === 1", config: {k: 1}}]}
  - {vars: {o: unreturned}, assert: [{type: javascript, value: "const a = 1;\na === 1"}]}
  - {vars: {o: text}, assert: [{type: not-javascript, value: output}]}
  - {vars: {o: reasonless}, assert: [{type: javascript, value: "({pass: true, score: 1})"}]}
  - vars: {o: [ok, bad]}
    assert: [{type: javascript, threshold: 0.9, weight: 2, value: "Promise.resolve({pass: output == 'ok', score: 0.3, reason: 'r', namedScores: {own: 0.5}})"}]
  - {vars: {o: [fine, poor]}, assert: [{type: javascript, value: "file://files/checks.cjs"}, {type: javascript, value: "file://files/checks.mjs:short"}]}
  - {vars: {o: ["7", "0", x]}, assert: [{type: python, value: "int(output) / 10"}]}
  - {vars: {o: ["True", "false", "0.5 or so", maybe, '{"pass": true, "score": 0.2, "reason": ""}']}, assert: [{type: python, value: output}]}
  - {vars: {o: ['{"a": 1}', '{"a": 2}', "?"]}, assert: [{type: not-python, value: "data = json.loads(output)\nif data['a'] == 1:\n  return True\nreturn False\n"}]}
  - {vars: {o: [fine, fin]}, assert: [{type: python, value: "file://files/checks.py:graded", threshold: 0.4}]}
  - {vars: {o: [fine, poor]}, assert: [{type: python, value: "file://files/checks.py"}]}
  - {vars: {o: [fine, poor]}, assert: [{type: contains, value: "file://files/checks.py:wanted"}]}
  # Transforms
  - {vars: {o: ['{"a": [{"b": "x"}]}', '{"a": [{"b": "y"}]}', '{"a": []}', "?"]}, options: {transform: JSON.parse(output)}, assert: [{type: equals, value: x, transform: "output.a[0].b"}]}
  - {vars: {o: '{"b": 1.0, "2": "é"}'}, options: {transform: JSON.parse(output)}, assert: [{type: equals, value: '{"2":"é","b":1}'}]}
  - {vars: {o: [Fine, poor]}, assert: [{type: equals, value: FINE, transform: "file://files/checks.py"}]}
  # Weights, thresholds, sets and metrics
  - {vars: {o: [a, b]}, threshold: 0.75, assert: [{type: contains, value: a, weight: 3, metric: m}, {type: contains, value: b, metric: m}]}
  - {vars: {o: weightless}, assert: [{type: contains, value: zzz, weight: 0}]}
  - {vars: {o: anything}, threshold: 0, assert: [{type: contains, value: zzz, metric: "{{o}}"}]}
  - vars: {o: [a c, a, c]}
    assert:
      - {type: assert-set, threshold: 0.5, weight: 2, metric: set, assert: [{type: contains, value: a, metric: m}, {type: contains, value: b}]}
      - {type: contains, value: c, metric: m}
  - {vars: {o: weightless set}, assert: [{type: assert-set, weight: 0, assert: [{type: contains, value: zzz}]}]}
  - {vars: {o: unchecked}}
  - vars: {o: [a, b]}
    assertScoringFunction: file://files/checks.mjs:byMetric
    assert: [{type: contains, value: a, metric: m}, {type: contains, value: z}]
