name: sums
data:
  - {id: "007", n: 7, answer: 1007}
  - {id: "7", n: 70, answer: 1070}
  - {id: wrong, n: 1, answer: 1001}
  - {id: fails, n: 2, answer: 1002}
id: id
system: Add.
prompt: "What is {{ n }} + 1000?"
target: "{{ answer }}"
settings: {temperature: 0.5}
