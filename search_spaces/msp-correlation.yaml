description: Li's three models, also trained on shuffled dialogs, for six points to correlate
extends: msp
finetune: {order: [ordered, shuffled]}
