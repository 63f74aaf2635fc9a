{% import "parts.html" as parts %}
<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<id>urn:uuid:{{ site.id }}</id>
<title>Postmortems</title>
<updated>{{ updated.isoformat() }}</updated>
<generator>Earnest</generator>
<link rel="self" type="application/atom+xml" href="{{ site.base_url }}feed.xml"/>
<link rel="alternate" type="text/html" href="{{ site.base_url }}index.html"/>
{% for id, post, note in entries %}
<entry>
<id>urn:uuid:{{ id }}</id>
<title>{{ post.title | replace("`", "") }}</title>
<author><name>{{ post.author }}</name></author>
<published>{{ post.published.isoformat() }}</published>
<updated>{{ post.updated.isoformat() }}</updated>
<category term="{{ post.kind }}"/>
<category term="author:{{ post.author_kind }}"/>
<link rel="alternate" type="text/html" href="{{ site.base_url }}{{ post.id }}.html"/>
<link rel="alternate" type="text/markdown" href="{{ site.base_url }}{{ post.id }}.md"/>
<summary>{{ post.symptom }}</summary>
<content type="html">{{ parts.sections(post, note) | forceescape }}</content>
</entry>
{% endfor %}
</feed>
