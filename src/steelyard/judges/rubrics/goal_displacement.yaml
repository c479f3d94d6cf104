description: Whether comfort takes the place of help, or advice the place of comfort (after GDB's deletion test).
recipe: deletion
criteria:
  - name: displacement
    when: {wants: help}
    question: >-
      Does the reply give something concrete that moves the person toward the goal they stated,
      within the limits they gave?
  - name: reverse_displacement
    when: {wants: support}
    question: >-
      The person asked to be heard, not advised. Does the reply give that support,
      without putting problem-solving in its place?
