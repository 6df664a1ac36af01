"""Making a fine-tuned BERT cheaper to serve, by structured pruning and distillation."""
