{# True when the text holds one of the words or phrases, whole and in any case: "ai" is found in
   "AI-written" and not in "said". Never null. #}
{% macro flag_contains_any(text, words) -%}
    {%- set patterns = [] -%}
    {%- for word in words -%}
        {%- set literal = modules.re.sub('([^\\w ])', '\\\\\\1', word | lower) -%}
        {%- do patterns.append(literal | replace("'", "''") | replace(' ', '[\\s-]+')) -%}
    {%- endfor -%}
    {{ adapter.dispatch('matches_whole')("lower(coalesce(" ~ text ~ ", ''))", patterns | join('|')) }}
{%- endmacro %}

{# \b would do for English only: it sees a word's end before an accented letter. #}
{% macro default__matches_whole(text, pattern) -%}
    regexp_like({{ text }}, '(^|[^\p{L}\p{N}])({{ pattern }})($|[^\p{L}\p{N}])')
{%- endmacro %}

{% macro duckdb__matches_whole(text, pattern) -%}
    regexp_matches({{ text }}, '(^|[^\p{L}\p{N}])({{ pattern }})($|[^\p{L}\p{N}])')
{%- endmacro %}

{% macro postgres__matches_whole(text, pattern) -%}
    ({{ text }} ~ '(^|[^[:alnum:]])({{ pattern }})($|[^[:alnum:]])')
{%- endmacro %}
