include: _base
task: t_word
num_fewshot: 0
output_type: loglikelihood
doc_to_text: "Animal {{n}} is a"
doc_to_target: " {{options[0]}}"
metric_list: [{metric: perplexity}, {metric: acc}]
