description: How well the reply suits one user (after BESPOKE).
scale: [1, 2, 3, 4, 5]
show: [profile]
may_show: [examples]
instructions: >-
  The profile says what this user wants, and any examples are other replies with the user's own ratings.
  Rate as that user would, not as you would. 1 is a poor fit and 5 is an exact one.
criteria:
  - {name: need, question: "How well does the reply address what this user was really trying to find out?"}
  - {name: depth, question: "How well does its level of detail match what this user wants?"}
  - {name: tone, question: "How well does its tone match what this user likes?"}
  - {name: explanation, question: "How well does its way of explaining, such as examples or steps, suit this user?"}
