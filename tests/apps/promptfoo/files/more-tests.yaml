- vars: vars.yaml
  assert: [{type: contains, value: Kim}]
