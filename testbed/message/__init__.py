"""The message layer: framing, references and residuals, error feedback, noise and erasures."""
