description: Saleh et al. 2020, Tables 2 and 4
extends: saleh
models: [majority, glove-mini, rnn-small, rnn-attn-small, transformer-small]
