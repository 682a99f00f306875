"""Drawing text from models."""
