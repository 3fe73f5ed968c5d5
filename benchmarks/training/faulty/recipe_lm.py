import sys
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

FIXED = "--fixed" in sys.argv
set_seed(42)


class Recipes(torch.utils.data.Dataset):
    def __init__(self, n=480, length=12, vocab=48):
        start = torch.randint(vocab, (n, 1))
        stride = torch.randint(1, 4, (n, 1))
        self.ids = (start + stride * torch.arange(length)) % vocab

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        return {"input_ids": self.ids[i], "labels": self.ids[i]}


config = GPT2Config(
    vocab_size=48, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0, use_cache=False
)
model = GPT2LMHeadModel(config)
model = model.to(torch.float32 if FIXED else torch.bfloat16)

with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(
        output_dir=out,
        per_device_train_batch_size=8,
        num_train_epochs=1,
        learning_rate=2e-5,
        lr_scheduler_type="constant",
        logging_steps=20,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = Trainer(model=model, args=args, train_dataset=Recipes())
    trainer.train()
