include: _base
task: t_sums
description: "Add.\n\n"
num_fewshot: 1
output_type: generate_until
doc_to_text: !function parts.question
doc_to_target: sum
generation_kwargs: {until: ["\n\n", "Q:", "a1", "b2", "STOP"], do_sample: false}
filter_list:
  - {name: strict, filter: [{function: regex, regex_pattern: 'is (\d+)'}, {function: take_first}]}
  - {name: loose, filter: [{function: regex, regex_pattern: '(\d+)', group_select: -1}, {function: take_first}]}
metric_list: [{metric: exact_match}]
