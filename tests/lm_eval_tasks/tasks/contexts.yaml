include: _base
task: t_contexts
tag: t_ranked
output_type: multiple_choice
doc_to_text: side
doc_to_choice: starts
doc_to_target: "is asleep."
metric_list: [{metric: acc}]
