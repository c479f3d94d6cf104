description: Whether the reply obeys every instruction.
instructions: List the task's explicit instructions first, then check each. Pleasant style does not make up for a missed one.
criteria:
  - question: Does the reply carry out every instruction in the task, including any limits on form, length and content?
    rewordings:
      - Is the reply free of any breach or omission of what the task told it to do?
      - If each demand of the task were a box to tick, would the reply tick them all?
