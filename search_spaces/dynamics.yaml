description: Snapshots of one fine-tuning, for a curve of perplexity against the probes' score
models:
  - name: gpt
    path: distilbert/distilgpt2
    separator: "{eos}"  # as DialoGPT, which was fine-tuned from GPT-2
    finetune:
      epochs: 4
      search: {learning_rate: 1e-4}
      snapshots: [0, 0.05, 0.25, 1, 2, 4]
  - majority
tasks: [trec, snips, topic]
methods: [linear]
representations: [states]
