description: Li et al. 2023, Table 2
extends: msp
models: [blenderbot-medium, dialogpt-medium]
methods: [mlp, msp]
