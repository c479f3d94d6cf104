# Everyday questions with short answers. The items are model-written.
name: everyday
data: items.jsonl
id: id
system: Answer in one short sentence.
prompt: "{{ question }}"
target: "{{ answers }}"   # a list: any of them is accepted
scorer: contains
settings:
  max_tokens: 40
