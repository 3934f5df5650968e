"""Tools that show how penalized regression behaves: simulations and learning curves."""
