"""One file a loss, with its hand-derived derivatives. docs/gradients.md has the derivations."""
