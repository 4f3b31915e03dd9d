description: Saleh's small LSTM with attention, probed as its perplexity falls
extends: saleh-small
models:
  - name: rnn-attn-small
    # Snapshots carry the training on past its last epoch.
    finetune: {order: ordered, epochs: 1, snapshots: [0, 0.5, 1, 2, 3, 4]}
tasks: [trec, snips, sgd, wnli, topic]
representations: [embeddings, states]
precision: bf16
