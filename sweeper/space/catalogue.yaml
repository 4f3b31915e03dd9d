# The models that a space can name. Whatever a space says about one is merged over its entry.

# Li et al. 2023. The grid's five learning rates and 20 epochs are the defaults of `finetune`.
transformer:
  scratch: {architecture: transformer, width: 512, heads: 8, feed_forward: 2048}
  batch_size: 128
  finetune: {search: {dropout: 0.3}}
blenderbot-small: {path: facebook/blenderbot_small-90M, batch_size: 64, finetune: {}}
dialogpt-small: {path: microsoft/DialoGPT-small, batch_size: 16, finetune: {}}
blenderbot-medium: {path: facebook/blenderbot-400M-distill, batch_size: 64}
dialogpt-medium: {path: microsoft/DialoGPT-medium, batch_size: 16}
bert: {path: google-bert/bert-base-uncased}
bart: {path: facebook/bart-base}
t5: {path: google-t5/t5-base}

# Saleh et al. 2020, appendix A.1.
rnn-small:
  scratch: {architecture: rnn, width: 256, embedding: 128}
  batch_size: 64
  finetune: &rnn
    {epochs: 60, patience: 10, warmup: 4000, search: {learning_rate: 5e-3, dropout: 0.3}}
rnn-attn-small:
  scratch: {architecture: rnn-attn, width: 256, embedding: 128}
  batch_size: 64
  finetune: *rnn
transformer-small:
  scratch: {architecture: transformer, width: 400, heads: 8, feed_forward: 300}
  batch_size: 64
  finetune: {epochs: 60, patience: 10, warmup: 6000, search: {learning_rate: 1e-3, dropout: 0.3}}
rnn-large:
  scratch: {architecture: rnn, width: 1024, embedding: 300}
  batch_size: 40
  pretrain: *rnn
  finetune: *rnn
rnn-attn-large:
  scratch: {architecture: rnn-attn, width: 1024, embedding: 300}
  batch_size: 40
  pretrain: *rnn
  finetune: *rnn
transformer-large:
  scratch: {architecture: transformer, width: 768, heads: 12, feed_forward: 2048}
  batch_size: 32
  pretrain: &large
    {epochs: 60, patience: 10, warmup: 4000, search: {learning_rate: 1e-3, dropout: 0.1}}
  finetune: *large

# Saleh's baselines. Each GloVe is held to the vocabulary of the models that it stands beside.
glove-mini: {vectors: glove.840B.300d}
glove: {vectors: glove.840B.300d, pretrain: {}}
majority: {}

bag-of-words: {}
