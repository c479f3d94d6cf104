prompts: ["{{q}}"]
providers:
  - openai:gpt-4o
  - openai:chat:gpt-4o-audio-preview
  - echo: {id: renamed}
  - file://files/provider.py
  - file://files/provider.cjs
  - {id: "file://files/provider.py:slow", config: {apiKey: literal-key-0123456789}}
defaultTest:
  vars: {q: ["«whole»", "«cut...»"]}
tests:
  - assert: [{type: finish-reason, value: Length}]
  - assert: [{type: not-finish-reason, value: stop}]
  - assert: [{type: latency, threshold: 50000}]
  - assert: [{type: contains, value: whole}]
  - {vars: {q: error}, assert: [{type: not-contains, value: x}]}
