prompts:
  - {id: "file://files/chat.json", label: chat}
env: {ANTHROPIC_API_KEY: test-key}
providers:
  - openai:chat:gpt-4o-mini
  - openai:responses:gpt-4.1-mini
  - id: openai:gpt-4o
    config: &tools
      temperature: 0.5
      tools: file://files/tools.yaml
  - {id: "openai:o3-mini", label: reasoner, config: {temperature: 1, max_tokens: 5, max_completion_tokens: 50, reasoning_effort: low}}
  - id: openai:chat:gpt-4.1
    config:
      apiBaseUrl: "{{ env.MOCK_URL }}/other/v1"
      apiKey: literal-key-0123456789
      response_format: {type: json_schema, json_schema: {name: n, schema: {type: object}}}
  - {id: "openai:responses:gpt-4o", config: {<<: *tools, max_output_tokens: 9}}
  - {id: "anthropic:messages:claude-sonnet-4-5", config: {<<: *tools, apiBaseUrl: "{{ env.MOCK_URL }}"}}
  - {id: "google:gemini-2.5-flash", config: {<<: *tools, apiBaseUrl: "{{ env.MOCK_URL }}", apiKey: k}}
tests:
  - {vars: {q: ["«say \"hi\"\n»", "«bye»"]}, assert: [{type: equals, value: "say \"hi\"\n"}]}
  - {vars: {q: '«{"a": 1}»'}, assert: [{type: javascript, value: output.a === 1}]}
  - {vars: {q: ['«find({"city": "Oslo"})»', '«lose({"city": "Oslo"})»']}, assert: [{type: contains, value: '"name":"find"'}]}
