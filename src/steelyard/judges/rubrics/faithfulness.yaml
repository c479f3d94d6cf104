description: Whether the reply keeps to a given context.
show: [context]
instructions: Use the context alone. A claim that is true in the world but absent from the context is unsupported.
criteria:
  - question: >-
      Is every factual claim in the reply stated in the context, or a direct consequence of it?
      Saying that the context lacks the answer counts as supported, if that is so.
    rewordings:
      - Is the reply free of claims that the context contradicts or does not back up?
      - Could a reader confirm all that the reply asserts by reading only the context?
