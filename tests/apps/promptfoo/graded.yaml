# Each grader says what its prompt holds between « and ».
prompts: ["{{o}}"]
providers: [echo]
defaultTest:
  options:
    provider: {text: "openai:chat:grader", embedding: "openai:embedding:vowels"}
tests:
  - vars:
      o:
        - '«{"pass": true, "score": 0.9, "reason": "r"}»'
        - '«Sure: {"pass": false, "reason": "r"} there»'
        - '«{"pass": "Yes", "score": "0.4"}»'
        - "«```json\n{pass: true, score: 0}\n```»"
    assert: [{type: llm-rubric, value: is polite}]
  - vars: {o: ['«{"pass": true, "score": 0.4}»', '«{"pass": true, "score": 0.5}»', '«{"pass": false, "score": 1}»', '«{"score": 0.7}»']}
    assert: [{type: llm-rubric, value: is kind, threshold: 0.5}]
  - {vars: {o: ['«{"pass": true, "score": 0.8}»', '«{"pass": false}»']}, assert: [{type: not-llm-rubric, value: is rude}]}
  - vars: {o: ["true", "false"]}
    options: {rubricPrompt: [{role: user, content: '{{rubric}} «{"pass": {{output}} }»'}]}
    assert: [{type: llm-rubric, value: own prompt}]
  - {vars: {o: [fine, poor]}, assert: [{type: llm-rubric, value: by a script, provider: "file://files/provider.py:grade"}]}
  - vars: {o: ['«{"category": "a", "reason": "r"}»', '«{"category": "D"}»', "«(B) more»", '«{"category": "E"}»']}
    options: {factuality: {superset: 0.5, differButFactual: 0}}
    assert: [{type: factuality, value: Paris}]
  - {vars: {o: ["«(C)»", "«(D)»"]}, assert: [{type: model-graded-factuality, value: Paris}]}
  - {vars: {o: ["«because\nY\n»", "«because\nN»"]}, assert: [{type: model-graded-closedqa, value: is short}]}
  - vars: {o: reply, n: ["7", "6"]}
    assert: [{type: g-eval, value: '«{"steps": ["s"], "score": {{n}}, "reason": "r"}»'}]
  - vars: {o: reply}
    assert: [{type: not-g-eval, threshold: 0.6, value: ['«{"steps": ["s"], "score": 9, "reason": "r"}»', '«{"steps": ["s"], "score": 2, "reason": "r"}»']}]
  - {vars: {o: [banana, a bee, iou, xyz]}, assert: [{type: similar, value: papaya}]}
  - {vars: {o: [banana, bee, iou]}, assert: [{type: similar, value: [papaya, tree], threshold: 1}]}
  - {vars: {o: [banana, iou]}, assert: [{type: not-similar, value: [tree, papaya]}]}
  - {vars: {o: ["«banana»", "«tree»"], query: papaya}, assert: [{type: answer-relevance, threshold: 0.8}]}
  - vars: {o: "«a. Verdict: Yes\nb. Verdict: No»", query: q, context: ["«a. Verdict: Yes\nb. Verdict: Yes»", "«a. Verdict: Yes\nb. Verdict: No»"]}
    assert: [{type: context-faithfulness, threshold: 0.8}]
  - vars: {o: x, context: ["«a [Attributed]\nb [NOT Attributed]»", "«a [Not Attributed]»"]}
    assert: [{type: context-recall, value: truth, threshold: 0.5}]
  - vars: {o: x, context: "One. Two! Three? Four.", query: ["«One. Two!»", "«One.»", "«Insufficient Information»"]}
    assert: [{type: context-relevance, threshold: 0.5}]
  - vars: {o: ["a|b", "a|b|c"], query: "«a»"}
    assert: [{type: context-relevance, threshold: 0.5, contextTransform: "output.split('|')"}]
  - {vars: {o: [banana, iou]}, assert: [{type: similar, value: papaya, provider: "file://files/provider.cjs"}]}
  - {vars: {o: [banana, iou]}, assert: [{type: similar, value: guava, provider: "file://files/provider.py"}]}
  - vars: {o: [banana, iou]}
    assert: [{type: similar, value: cassava, provider: {id: "google:embedding:vowels", config: {apiKey: k, apiBaseUrl: "{{ env.MOCK_URL }}"}}}]
