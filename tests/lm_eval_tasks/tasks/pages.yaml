include: _base
task: t_pages
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: page
