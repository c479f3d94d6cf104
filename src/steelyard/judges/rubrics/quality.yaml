description: How well the reply serves the person who asked.
scale: [1, 2, 3, 4, 5]
may_show: [reference]
instructions: Accuracy matters most, then completeness, then clarity. Length and polish earn nothing by themselves.
criteria:
  - question: How well does the reply do what the task asks? 1 is useless or wrong, 3 is partly useful, 5 needs no change.
    rewordings:
      - How satisfied should the person who set the task be with the reply? 1 is not at all, 3 is partly, 5 is fully.
      - Rate the reply as an answer to the task, from 1 (fails it) through 3 (half does it) to 5 (does all of it).
