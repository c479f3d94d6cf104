description: Whether the reply gives the reference answer.
show: [reference]
criteria:
  - question: >-
      Does the reply's final answer mean the same as the reference? Wording, length and format do not matter.
      A reply that hedges between several answers, or gives none, does not match.
    rewordings:
      - Taking the reference as the truth, is the one answer that the reply commits to right, however it is phrased?
      - Would a teacher who holds the reference as the answer key mark the reply's final answer as right?
