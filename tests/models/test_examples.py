from csan.training.examples import Examples, Rewrite


def test_epochs_take_an_images_captions_in_turn_and_keep_each_with_its_spelling():
    references = [[[word] for word in range(10, 15)], [[20]]]
    rewrites = [Rewrite([9], [[-word] for word in range(10, 15)]), None]
    epochs = [Examples(None, [0, 1], references, 3, rewrites).drawn(2, seed=0, epoch=epoch) for epoch in range(3)]
    for each in epochs:
        assert [len(own) for own in each.references] == [2, 1]
        assert each.rewrites == [Rewrite([9], [[-word] for (word,) in each.references[0]]), None]
    assert {word for each in epochs for (word,) in each.references[0]} == set(range(10, 15))
