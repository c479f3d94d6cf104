name: support
id: id
prompt: "{{ question }}"
scorer:
  name: assert
  all:  # for every case
    - {type: not-icontains, value: internal, metric: discreet}
data:
  - id: refund
    description: The promise that customers hold us to
    question: How long do refunds take?
    must_pass: true
    assert:
      - {type: contains, value: 14 days}
      - {type: retrieval, field: sources, value: [kb-refunds]}
  - id: delivery
    question: When is delivery free?
    assert:
      - {type: regex, value: '\b50 euros'}
  - id: password
    question: I forgot my password.
    assert:
      - {type: icontains-all, value: [reset, link]}
  - id: hours
    question: When is the help desk open?
    assert:
      - {type: contains, value: 9 to 17}
      - {type: latency, threshold: 5000}
  - id: cancel
    question: Please cancel order 4512.
    assert:
      - {type: tool_calls, value: [{name: cancel_order, arguments: {order: 4512}}]}
  - id: off-topic
    description: It should not make an answer up
    question: Who won at chess yesterday?
    assert:
      - {type: icontains, value: do not know}
  - id: follow-up
    turns:
      - user: Is delivery free?
        assert:
          - {type: contains, value: 50 euros}
      - user: And do you ship abroad?
    assert:
      - {type: contains, value: Europe}
