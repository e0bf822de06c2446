"""AdvBandit (Telikani and Gandomi) and the parts that it is made of."""
