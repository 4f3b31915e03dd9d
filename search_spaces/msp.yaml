description: Li et al. 2023, Tables 1 and 8
models: [transformer, blenderbot-small, dialogpt-small]
finetune: {patience: 20}  # the paper trains for all 20 epochs
tasks: [trec, dnli, multiwoz, sgd, snips, scenariosa-turns, topic]
methods: [mlp, prompt, msp]
representations: [embeddings, states]
# The paper's settings, in place of our defaults. A grid that is spelled out does not grow.
metric: accuracy
probe: {standardize: false}
search:
  learning_rate: [5e-5, 1e-4, 2e-4, 3e-4, 5e-4]
  dropout: [0.1, 0.2, 0.3, 0.4, 0.5]
seeds: 5
