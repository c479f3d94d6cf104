description: A translation's faithfulness, fluency and style, with no reference (after FiRE).
scale: [1, 2, 3, 4, 5]
instructions: The task holds the source text, and the reply is its translation. Consider only the aspect that is asked about.
# In a pairwise comparison, the order of the criteria breaks a draw.
criteria:
  - name: faithfulness
    question: How fully is the source's meaning kept, with nothing added, dropped or distorted? 1 is lost, 5 is intact.
  - name: fluency
    question: How naturally does it read to a native speaker of the target language? 1 is broken, 5 is effortless.
  - name: style
    question: How well does it keep the source's register, tone and voice? 1 is alien to it, 5 is the same.
