include: _base
task: t_own
output_type: generate_until
doc_to_text: !function parts.question
doc_to_target: sum
process_results: !function parts.own_metrics
metric_list:
  - {metric: parity, aggregation: !function parts.balanced, higher_is_better: true}
  - {metric: length, aggregation: mean, higher_is_better: false}
  - {metric: even, aggregation: mean, higher_is_better: true}
