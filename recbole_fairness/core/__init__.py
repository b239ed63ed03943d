"""Small pieces that every layer shares: errors, files, groups, interactions and scoring."""
