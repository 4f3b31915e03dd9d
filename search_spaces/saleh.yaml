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
finetune: {order: [ordered, shuffled]}
tasks: [trec, dnli, multiwoz, sgd, snips, wnli, scenariosa, topic]
methods: [mlp]
representations: [embeddings, states, combined]
search: {learning_rate: 1e-3, dropout: 0.5}
exclude:
  - {dialog_training: shuffled, representation: [embeddings, combined]}
