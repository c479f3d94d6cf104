description: A research idea, rated by five personas on five aspects (after InnoEval).
scale: [1, 2, 3, 4, 5]
may_show: [evidence]
instructions: The reply is a research idea. Rely on any evidence shown for what was already known. 1 is very weak, 5 is outstanding.
personas:
  - a specialist who knows the closest earlier work
  - a methodologist who looks for flaws in the design
  - an engineer who would have to carry it out
  - a researcher from a neighbouring field
  - a funder who asks what would change if it worked
criteria:
  - {name: clarity, question: "How clearly are the problem and the approach stated?"}
  - {name: novelty, question: "How far does it go beyond what is already known?"}
  - {name: validity, question: "How sound is the argument that the approach would answer the question?"}
  - {name: feasibility, question: "How practical is it with ordinary resources?"}
  - {name: significance, question: "How much would success matter?"}
