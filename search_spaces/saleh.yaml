description: Saleh et al. 2020, Tables 2 to 6
models:
  - majority
  - glove-mini
  - rnn-small
  - rnn-attn-small
  - transformer-small
  - glove
  - rnn-large
  - rnn-attn-large
  - transformer-large
tasks: [trec, dnli, multiwoz, sgd, snips, wnli, scenariosa, topic]
methods: [mlp]
representations: [embeddings, states, combined]
metric: accuracy
search: {learning_rate: 1e-3, dropout: 0.5}

# Where the paper is silent, these follow Saleh's released code. docs/papers.md explains each.
words: {keep_case: true, min_count: 1}
scratch: {positions: 300, separate_tables: true}
pretrain: {clip: 0.1, first_turns: true}
finetune: {clip: 0.1, first_turns: true, order: [ordered, shuffled]}
hold_out: random
probe: {max_epochs: 50, patience: 50, best_epoch: loss, standardize: true}

exclude:
  - {dialog_training: shuffled, representation: [embeddings, combined]}
