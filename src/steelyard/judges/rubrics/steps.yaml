description: Whether each step of the reasoning is right, or which step each of the item's criteria falls on (after SRaR).
recipe: steps
criteria_from: rubric
criteria:
  - name: step
    question: Is this step free of errors of its own? Take the earlier steps as given, even if they are wrong.
