description: Six dialog models on samples of real data, for two cores
corpus: {name: dailydialog, limit: {validation: 40, test: 100}}
models:
  - name: micro
    scratch: {architecture: transformer, layers: 1, width: 48, heads: 2, feed_forward: 96}
    vocabulary: 4000
    finetune: &from-scratch
      order: [ordered, shuffled]
      limit: {train: 1500}
      epochs: 3
      search: {learning_rate: [1e-3, 3e-3], dropout: 0}
  - name: mini
    scratch: {architecture: transformer, layers: 1, width: 96, heads: 2, feed_forward: 192}
    vocabulary: 4000
    finetune: *from-scratch
  - name: t5-small
    path: google-t5/t5-small
    finetune: {limit: {train: 100}, epochs: 1, batch_size: 16, search: {learning_rate: 5e-4}}
  - name: distilgpt2
    path: distilbert/distilgpt2
    separator: "{eos}"  # as DialoGPT, which was fine-tuned from GPT-2
    finetune: {limit: {train: 150}, epochs: 1, batch_size: 32, search: {learning_rate: 1e-4}}
  - majority
tasks:
  - {name: trec, limit: {train: 1500, validation: 300}}
  - {name: snips, limit: {train: 1000, validation: 300}}
  - {name: sgd, limit: {train: 500, validation: 100, test: 150}}
  - topic
methods:
  - name: mlp
    search: {learning_rate: [1e-3, 3e-3], dropout: [0.1, 0.4]}
    probe: {max_epochs: 120}
  - name: msp
    search: {learning_rate: [1e-3, 3e-3], dropout: 0.1}
    probe: {max_epochs: 10}
# These two are as in Li et al.
metric: accuracy
probe: {standardize: false}
exclude:
  - {method: msp, model: [t5-small, distilgpt2]}
  - {method: msp, representation: embeddings}
