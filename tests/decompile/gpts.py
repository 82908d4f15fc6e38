"""A small GPT under the module names of nanoGPT and of minGPT, written from their architecture."""

from types import SimpleNamespace

import torch
from torch import nn


def group(**modules):
    return nn.ModuleDict(modules)


class Gpt(nn.Module):
    """`style` is "nano" or "min". Like nanoGPT, the first returns only the last token's logits unless asked for all."""

    def __init__(self, style="nano", layers=2, heads=2, width=8, bias=True, activation="none", mask=False):
        super().__init__()
        self.style, self.heads, self.activation = style, heads, nn.GELU(activation)

        def linear(inputs, outputs):
            return nn.Linear(inputs * width, outputs * width, bias=bias)

        def norm():
            return nn.LayerNorm(width, bias=bias)

        blocks = nn.ModuleList()
        for _ in range(layers):
            if style == "nano":
                attn, mlp = (
                    group(c_attn=linear(1, 3), c_proj=linear(1, 1)),
                    group(c_fc=linear(1, 4), c_proj=linear(4, 1)),
                )
                blocks.append(group(ln_1=norm(), attn=attn, ln_2=norm(), mlp=mlp))
            else:
                attn = group(**{name: linear(1, 1) for name in ("query", "key", "value", "proj")})
                mlp = nn.Sequential(linear(1, 4), self.activation, linear(4, 1))
                blocks.append(group(ln1=norm(), attn=attn, ln2=norm(), mlp=mlp))
            if mask:
                attn.register_buffer("bias" if style == "nano" else "mask", torch.ones(1, 1, 12, 12).tril())
        if style == "nano":
            self.config = SimpleNamespace(n_head=heads, n_layer=layers, bias=bias, dropout=0.0)
            self.transformer = group(wte=nn.Embedding(11, width), wpe=nn.Embedding(12, width), h=blocks, ln_f=norm())
            self.lm_head = nn.Linear(width, 11, bias=False)
            self.lm_head.weight = self.transformer.wte.weight
        else:
            self.tok_emb, self.pos_emb = nn.Embedding(11, width), nn.Parameter(torch.zeros(1, 12, width))
            self.blocks, self.ln_f, self.head = blocks, norm(), nn.Linear(width, 11, bias=False)
        torch.manual_seed(0)
        for weight in self.requires_grad_(False).parameters():
            weight.normal_(0, 0.5)

    def attend(self, *parts):
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)

    def forward(self, ids, everywhere=False):
        if self.style == "min":
            x = self.tok_emb(ids) + self.pos_emb[:, : ids.shape[1]]
            for one in self.blocks:
                x = x + one.attn.proj(self.attend(*(one.attn[name](one.ln1(x)) for name in ("query", "key", "value"))))
                x = x + one.mlp(one.ln2(x))
            return self.head(self.ln_f(x)), None
        x = self.transformer.wte(ids) + self.transformer.wpe.weight[: ids.shape[1]]
        for one in self.transformer.h:
            x = x + one.attn.c_proj(self.attend(*one.attn.c_attn(one.ln_1(x)).chunk(3, -1)))
            x = x + one.mlp.c_proj(self.activation(one.mlp.c_fc(one.ln_2(x))))
        return self.lm_head(self.transformer.ln_f(x if everywhere else x[:, -1:])), None
