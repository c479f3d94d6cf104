include: _base
task: t_choice
tag: t_ranked
dataset_kwargs: {ids: true}
description: "Name the animal.\n\n"
num_fewshot: 2
output_type: multiple_choice
doc_to_text: "Animal {{n}}:"
doc_to_choice: options
doc_to_target: gold
metric_list: [{metric: acc}, {metric: acc_norm}, {metric: acc_mutual_info}, {metric: brier_score}, {metric: mcc}]
