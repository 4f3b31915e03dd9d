description: Li's Table 6 for BERT's states on TREC by MSP, with two learning rates and four epochs
extends: msp-lms
corpus: null
models: bert
tasks: trec
methods: msp
representations: states
search: {learning_rate: [5e-5, 1e-4], dropout: 0.1}
probe: {max_epochs: 4}
