prompts: ["{{q}}", "file://files/chat.json"]
providers:
  - id: "{{ env.MOCK_URL }}/app/whole"
    config: {method: POST, body: {q: "{{prompt}}", n: 1, text: "{{n}}", list: "{{ list | dump }}", env: "{{ env.GREETING }}"}}
  - id: http
    label: path
    config:
      url: "{{ env.MOCK_URL }}/app"
      method: PUT
      headers: {Content-Type: application/json, X-Case: "{{n}}"}
      body: '{"q": "{{prompt}}", "list": {{ list | dump }} }'
      transformResponse: json.answer
    prompts: ["{{q}}"]
  - id: https
    label: function
    config:
      url: "{{ env.MOCK_URL }}/app"
      method: GET
      queryParams: {q: "n={{n}}"}
      transformResponse: "(json, text, context) => ({output: json.path + ' yes ' + context.response.status})"
    transform: output.toUpperCase()
  - {id: "file://files/provider.py", label: python, config: {suffix: "!"}}
  - {id: "file://files/provider.cjs", label: node, config: {suffix: "?"}}
defaultTest:
  vars: {n: 2, list: [1, 2]}
tests:
  - {vars: {q: ["«yes» \"quoted\" \\ \n line", "«no»"]}, assert: [{type: icontains, value: "yes"}]}
  - {vars: {q: "«yes»"}, assert: [{type: javascript, value: "output.docs[1].id === 'kb-2'"}]}
  - {vars: {q: "«x»"}, assert: [{type: regex, value: '[!?]2$|Q=N%3D2 YES 200'}]}
