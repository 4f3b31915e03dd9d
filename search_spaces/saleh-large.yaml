description: Saleh et al. 2020, Tables 3 and 5
extends: saleh
models: [majority, glove, rnn-large, rnn-attn-large, transformer-large]
