prompts:
  - '[{"role": "user", "content": [{"type": "text", "text": "{{q}}"}, {"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}}]}]'
providers:
  - {id: "openai:chat:gpt-4", config: {functions: [{name: find, parameters: {type: object, required: [city]}}]}}
tests:
  - vars: {q: ['«find({"city": "Oslo"})»', "«find({})»", "«none»"]}
    assert: [{type: is-valid-openai-function-call}]
