description: Li et al. 2023, Table 6
extends: msp
models: [bert, bart, t5]
methods: [mlp, msp]
