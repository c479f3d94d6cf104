prompts: ["{{q}}"]
providers:
  - {id: "openai:chat:gpt-4o", config: {tools: "file://files/tools.yaml"}}
  - {id: "openai:chat:gpt-4", config: {functions: [{name: find, parameters: {type: object, properties: {city: {type: string}}}}]}}
  - id: google:gemini-2.5-flash
    config:
      apiBaseUrl: "{{ env.MOCK_URL }}"
      apiKey: k
      tools: [functionDeclarations: [{name: find, parameters: {type: OBJECT, properties: {city: {type: STRING}}}}]]
defaultTest:
  vars: {q: ['«find({"city": "Oslo"})»', '«find({"city": 1})»', '«lose({"city": "Oslo"})»', "«cut...»"]}
tests:
  - assert: [{type: is-valid-openai-tools-call}]
  - assert: [{type: is-valid-function-call}]
  - assert: [{type: contains, value: Oslo}]
  - assert: [{type: tool-call-f1, value: [find]}]
