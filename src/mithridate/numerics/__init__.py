"""Small numerical pieces that both domains use."""
