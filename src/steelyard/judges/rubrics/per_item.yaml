description: Each item's own criteria, from its `rubric` column.
criteria_from: rubric
may_show: [reference]
instructions: Decide only whether this one criterion holds for the reply, whether the thing it describes is good or bad.
