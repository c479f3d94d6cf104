include: _base
task: t_copy
output_type: generate_until
doc_to_text: "Copy: {{page}}"
doc_to_target: page
metric_list: [{metric: bleu}, {metric: chrf}, {metric: ter}]
