group: t_all
task: [t_ranked, t_word, t_pages, t_sums, t_copy, t_own]
