"""A backbone whose only tokenizer file is a SentencePiece model, as DeBERTa-v3's is."""

import json

import sentencepiece
import transformers

from slugline.classifier.tasks import create_task
from slugline_trainer.recipe import load_recipe
from slugline_trainer.transformer.backbone import open_backbone
from tests.support.models import TINY_MODEL_SIZES

TEXTS = ["markets rally as rates fall", "team wins the final", "new chip doubles the speed"]


def test_it_opens_and_gives_the_ids_of_sentencepiece(tmp_path):
    source = tmp_path / "deberta"
    config = transformers.DebertaV2Config(vocab_size=64, **TINY_MODEL_SIZES["bert"])
    transformers.AutoModel.from_config(config).save_pretrained(source)
    (source / "tokenizer_config.json").write_text(
        json.dumps({"do_lower_case": False, "vocab_type": "spm"})
    )
    with (source / "spm.model").open("wb") as model_file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS),
            model_writer=model_file,
            vocab_size=60,
            hard_vocab_limit=False,
            minloglevel=2,
            user_defined_symbols=["[MASK]"],
            pad_id=0,
            bos_id=1,
            eos_id=2,
            unk_id=3,
            pad_piece="[PAD]",
            bos_piece="[CLS]",
            eos_piece="[SEP]",
            unk_piece="[UNK]",
        )
    task = create_task(is_multi_label=False)
    backbone = open_backbone(
        str(source), load_recipe("transformer", []), ["a", "b"], task, tmp_path / "checkpoint"
    )
    processor = sentencepiece.SentencePieceProcessor(model_file=str(source / "spm.model"))
    assert backbone.input_encoder(TEXTS) == processor.encode(TEXTS, add_bos=True, add_eos=True)
