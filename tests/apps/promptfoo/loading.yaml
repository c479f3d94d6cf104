description: Prompts, variables and tests from everywhere
prompts:
  - file://files/prompts.txt
  - "{{ who | upper }} {% if empty %}listed{% endif %} {{ flags }} {{ on }} {{ unknown.deep }}{{ who.length }} {{ shape | dump }} {{ env.GREETING }}"
  - {label: loop, raw: "{% for k, v in shape %}{{ k }}={{ v }};{% endfor %}{% if n == 1 %}one{% endif %} {{ shape }} {{ flags | join('+') }} {{ who }}"}
  - file://files/checks.py:prompt
  - file://files/*.md
providers: [echo]
evaluateOptions: {repeat: 2, maxConcurrency: 4}
assertionTemplates:
  named: {type: contains, value: "{{who}}"}
defaultTest:
  vars: {empty: [], flags: [1, 2.0], on: true, shape: {a: [1, 2], b: null}}
  assert: [{type: not-contains, value: "{{ 'oo' }}ps", metric: clean}]
tests:
  - file://files/tests.csv
  - file://files/tests.jsonl
  - file://files/more*.yaml
  - file://files/checks.py:tests
  - {description: from a file, vars: {who: "file://files/word.txt"}, assert: [$ref: "#/assertionTemplates/named"]}
  - {vars: {who: "{{ first }} {{ 1 + 1 }}", first: Bo}, options: {prefix: "<", suffix: ">"}, assert: [{type: regex, value: "^<.*Bo 2.*>$"}]}
  - {vars: {who: oops}, options: {disableDefaultAsserts: true, transformVars: "({n: '1'})"}, assert: [{type: contains, value: one}]}
  - {vars: {who: W, pair: [a, b]}, options: {disableVarExpansion: true}, providerOutput: given, assert: [{type: equals, value: given}]}
  - {vars: {who: X}, assert: [{type: equals, value: 'X listed 1,2 true 1 {"a":[1,2],"b":null} hello'}]}
  - {vars: {who: X, n: 1}, assert: [{type: equals, value: "a=1,2;b=;one [object Object] 1+2 X"}]}
scenarios:
  - config: [{vars: {who: Cy}}, {vars: {who: oops}, assert: [{type: contains, value: Hi}]}]
    tests: [{assert: [{type: icontains, value: "{{who}}"}]}]
